"""Application code for the shipped case studies. Importing this registers its handlers."""
