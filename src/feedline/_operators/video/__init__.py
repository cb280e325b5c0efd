"""What the video decoder, the video readers and the video input share."""
