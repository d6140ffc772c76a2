"""DynamoDB-style tables."""
