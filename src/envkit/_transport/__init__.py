"""Running a command on workers: over ssh, or through any launcher that passes standard input on."""
