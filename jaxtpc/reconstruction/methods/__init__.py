"""The reconstruction methods: one file or folder for each."""
