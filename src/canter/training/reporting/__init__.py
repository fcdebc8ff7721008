"""What a run says about itself: log files and live displays."""
