"""Jump-diffusion: Langevin diffusion of objects, and reversible jumps between counts."""
