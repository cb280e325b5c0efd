"""The primitives that every crop, flip and resize is lowered to."""
