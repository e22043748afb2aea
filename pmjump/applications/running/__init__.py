"""Running any application: its chains, its progress, and batches of files on workers."""
