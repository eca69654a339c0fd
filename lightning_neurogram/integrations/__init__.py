"""Lightning's hooks, and all use of other libraries' private names."""
