"""What the operating system and the machine provide: files, signals, cores and TensorFlow."""
