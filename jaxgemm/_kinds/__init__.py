"""The products that differ from a dense one."""
