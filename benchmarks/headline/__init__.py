"""The comparisons of docs/speed.md. Each is a function that gives what it is compared with, and then its own row."""
