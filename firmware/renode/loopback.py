# For Renode's own Python 2. Its socket terminal would listen on every interface, so this one takes its place.
import socket
import threading


def mc_serve_on_loopback(name):
    machine = monitor.Machine  # noqa: F821 (Renode defines it)
    uart = machine[name]
    listener = socket.socket()
    listener.bind(("127.0.0.1", 0))
    listener.listen(1)

    def deliver(data):
        """Between two slices of time, since a port's model must not be used while the core runs."""
        machine.LocalTimeSource.ExecuteInNearestSyncedState(lambda _: [uart.WriteChar(ord(each)) for each in data])

    def serve():
        connection, _ = listener.accept()
        listener.close()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        uart.CharReceived += lambda byte: connection.send(chr(byte))
        for data in iter(lambda: connection.recv(4096), ""):
            deliver(data)

    thread = threading.Thread(target=serve)
    thread.daemon = True
    thread.start()
    print("Listening on {}:{}".format(*listener.getsockname()))
