"""Runs an ELF file on a board, with the serial port on the terminal that is standard input."""

import sys
from pathlib import Path

from tinyq.build.elf import read_image
from tinyq.devices.board.catalog import find_board
from tinyq.devices.board.simulated_chip.chip import run_chip
from tinyq.devices.board.simulated_chip.uarts import Wire
from tinyq.errors import Error

try:
    board, elf = sys.argv[1:]
    image = read_image(Path(elf))
    contents = {section.load_address: section.data for section in image.sections if section.data}
    run_chip(find_board(board), contents, image.entry, Wire(sys.stdin.fileno()))
except Error as error:
    sys.exit(str(error))
