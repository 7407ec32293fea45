"""A board's chip, simulated on Unicorn: its core, its memories and its serial port. It needs no other program."""
