"""Where and whether instances may be created: options, cooldowns and the breaker. No I/O."""
