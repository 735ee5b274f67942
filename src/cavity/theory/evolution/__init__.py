"""State evolution: what AMP will do, step by step, as n grows."""
