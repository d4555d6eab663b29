"""Models as people look at them: a summary, a picture, and the difference between two."""
