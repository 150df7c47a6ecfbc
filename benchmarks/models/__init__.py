"""Steps of whole models, with `jaxgemm.accelerate` and without."""
