"""The contract with the service: commands, their routes and their encoding."""
