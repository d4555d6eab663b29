"""Running a checked model: feeds, weights, training and a spec's tests."""
