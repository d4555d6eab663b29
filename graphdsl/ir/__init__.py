"""The intermediate representation: graphs, models and the values in them."""
