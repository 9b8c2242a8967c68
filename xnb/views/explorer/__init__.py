"""The explorer: widgets to click through a sweep. All that it shows is also on the Sweep."""
