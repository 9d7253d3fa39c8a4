"""Takes each call of a program to its values and errors, with the state that the earlier calls left."""
