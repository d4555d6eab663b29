"""`train`: fitting a spec's variables to a table of examples."""
