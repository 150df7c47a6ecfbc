"""Finds the products of a traced function, and says what runs each."""
