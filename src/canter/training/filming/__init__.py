"""Episodes as frames and as video files."""
