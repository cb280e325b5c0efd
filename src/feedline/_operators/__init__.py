"""The operator schema and registry, then the operators by domain."""
