"""The commands. Each imports the library only once its arguments are parsed."""
