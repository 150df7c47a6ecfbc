"""Steps of whole models that donate their state: a KV cache, or weights and an optimizer's."""
