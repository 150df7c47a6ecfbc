"""What every layer uses: types, options, devices, meshes, and what differs by JAX's version."""
