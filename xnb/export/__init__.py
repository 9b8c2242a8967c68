"""From a sweep to a folder that is ready to post."""
