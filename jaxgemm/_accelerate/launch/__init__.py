"""Makes short products start sooner: side by side, or straight from their stacks."""
