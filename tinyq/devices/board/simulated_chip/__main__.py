"""Runs an ELF file on a board, with the serial port on a loopback socket whose address it prints."""

import socket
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
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print("Listening on {}:{}".format(*listener.getsockname()), flush=True)
        connection, _ = listener.accept()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    run_chip(find_board(board), contents, image.entry, Wire(connection.makefile("rwb", buffering=0)))
except Error as error:
    sys.exit(str(error))
