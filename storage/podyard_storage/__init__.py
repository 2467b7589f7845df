"""The SQL store. It knows rows and transactions, and nothing of scheduling."""
