"""Each chip's clock registers, with the limits that its vendor states. They judge a board's start-up code.

A flag rises some accesses after its cause, so code that does not wait for one breaks a limit. One flag may be `stuck`.
"""

from collections import Counter

MHZ = 1_000_000
_ACCESSES_TO_SETTLE = 20


class ClockTree:
    RESET_VALUES = ()

    def __init__(self, stuck=None):
        self.stuck = stuck
        self.registers = Counter(dict(self.RESET_VALUES))
        self.written = []
        self.broken_limits = set()
        self._ages = Counter()

    def causes(self):
        """For each flag, whether what raises it has been done."""
        raise NotImplementedError

    def status(self, address):
        """The read-only bits of a register: which they are, and their value."""
        return 0, 0

    def limits(self):
        """For each limit, whether it holds now."""
        return {}

    def may_write(self, address, changed_bits):
        return True

    def up(self, flag):
        return flag != self.stuck and self._ages[flag] >= _ACCESSES_TO_SETTLE

    def bits(self, address, lowest, count=1):
        return self.registers[address] >> lowest & (1 << count) - 1

    def read(self, address):
        self._tick()
        mask, value = self.status(address)
        return self.registers[address] & ~mask | value

    def write(self, address, value):
        mask, _ = self.status(address)
        if not self.may_write(address, (self.registers[address] ^ value) & ~mask):
            self.broken_limits.add(f"{address:#x} may not change now")
        self.registers[address] = value
        self.written.append(address)
        self._tick()

    def _tick(self):
        self._ages = Counter({flag: self._ages[flag] + 1 for flag, caused in self.causes().items() if caused})
        self.broken_limits |= {limit for limit, holds in self.limits().items() if not holds}


class Stm32(ClockTree):
    """What the families share: the PLL's two bits, the switch and the wait states."""

    PLL_REGISTERS = ()

    def causes(self):
        return {
            "pll": self.bits(self.CR, 24),
            "switch": self.up("pll") and self.bits(self.CFGR, 0, self.SOURCE_BITS) == self.PLL_SOURCE,
        }

    def status(self, address):
        source = (1 << self.SOURCE_BITS) - 1, self.PLL_SOURCE * self.up("switch")
        return {
            self.CR: (1 << 25, self.up("pll") << 25),
            self.CFGR: tuple(bits << self.SOURCE_BITS for bits in source),
        }.get(address, (0, 0))

    def may_write(self, address, changed_bits):
        return address not in self.PLL_REGISTERS or not self.bits(self.CR, 24)

    def divisor(self, address, lowest, count):
        """Of a bus. The field's top bit turns division on."""
        setting = self.bits(address, lowest, count) - (1 << count - 1)
        return 1 if setting < 0 else 2 << setting

    @property
    def system_hz(self):
        return self.pll_hz if self.up("switch") else self.RESET_HZ

    @property
    def wait_states(self):
        return self.bits(self.ACR, 0, 3)


class Stm32F446(Stm32):
    CR, PLLCFGR, CFGR, APB1ENR, ACR, PWR = 0x40023800, 0x40023804, 0x40023808, 0x40023840, 0x40023C00, 0x40007000
    RESET_HZ, SOURCE_BITS, PLL_SOURCE, PLL_REGISTERS = 16 * MHZ, 2, 2, (PLLCFGR,)
    RESET_VALUES = ((PLLCFGR, 0x24003010), (PWR, 0xC000))
    TOP_MHZ, MHZ_WITHOUT_OVERDRIVE = 180, 168

    def causes(self):
        return super().causes() | {
            "scale": self.up("pll"),
            "overdrive": self.bits(self.APB1ENR, 28) and self.bits(self.PWR, 16),
            "overdrive switch": self.up("overdrive") and self.bits(self.PWR, 17),
        }

    def status(self, address):
        flags = self.up("scale") << 14 | self.up("overdrive") << 16 | self.up("overdrive switch") << 17
        return (~0, flags) if address == self.PWR + 4 else super().status(address)

    @property
    def pll_hz(self):
        m, n, p = (self.bits(self.PLLCFGR, *field) for field in ((0, 6), (6, 9), (16, 2)))
        assert not self.bits(self.PLLCFGR, 22) and 8 <= m <= 16 and 100 <= 16 * n / m <= 432
        return 16 * MHZ * n // m // (2 + 2 * p)

    @property
    def core_hz(self):
        return self.system_hz // self.divisor(self.CFGR, 4, 4)

    def apb_hz(self, number):
        return self.core_hz // self.divisor(self.CFGR, 7 + 3 * number, 3)

    @property
    def baud(self):
        return self.apb_hz(1) / self.registers[0x40004408]

    def limits(self):
        top_mhz = self.TOP_MHZ if self.up("overdrive switch") and self.up("scale") else self.MHZ_WITHOUT_OVERDRIVE
        return {
            "voltage": self.core_hz <= top_mhz * MHZ,
            "wait states": self.core_hz <= 30 * MHZ * (self.wait_states + 1),
            "buses": max(4 * self.apb_hz(1), 2 * self.apb_hz(2)) <= self.TOP_MHZ * MHZ,
        }


class Stm32F746(Stm32F446):
    TOP_MHZ, MHZ_WITHOUT_OVERDRIVE = 216, 180

    @property
    def baud(self):
        return self.apb_hz(2) / self.registers[0x4001100C]


class Stm32H743V(Stm32):
    CR, CFGR, D1CFGR, D2CFGR, D3CFGR, SELR, PLLCFGR, DIVR, APB4ENR = (
        0x58024400 + offset for offset in (0, 0x10, 0x18, 0x1C, 0x20, 0x28, 0x2C, 0x30, 0xF4)
    )
    CSR1, CR3, D3CR, PWRCR, ACR, IDCODE = 0x58024804, 0x5802480C, 0x58024818, 0x5800042C, 0x52002000, 0x5C001000
    RESET_HZ, SOURCE_BITS, PLL_SOURCE, PLL_REGISTERS = 64 * MHZ, 3, 3, (SELR, PLLCFGR, DIVR)
    RESET_VALUES = (
        (SELR, 0x02020200),
        (PLLCFGR, 0x01FF0000),
        (DIVR, 0x01010280),
        (CR3, 6),
        (D3CR, 0x4000),
        (ACR, 0x37),
    )
    REVISION = 0x2003

    def causes(self):
        scale_0 = self.REVISION >= 0x2000 and self.bits(self.APB4ENR, 1) and self.bits(self.PWRCR, 0)
        return super().causes() | {
            "supply": self.CR3 in self.written and self.bits(self.CR3, 0, 2) == 2,
            "scale 1": self.up("supply") and self.bits(self.D3CR, 14, 2) == 3,
            "scale 0": self.up("scale 1") and scale_0,
        }

    def status(self, address):
        return {
            self.IDCODE: (~0, self.REVISION << 16 | 0x450),
            self.CSR1: (~0, self.up("supply") << 13),
            self.D3CR: (1 << 13, self.up("scale 0" if self.bits(self.PWRCR, 0) else "scale 1") << 13),
        }.get(address) or super().status(address)

    @property
    def pll_hz(self):
        input_hz, lowest_hz = 64 * MHZ // self.bits(self.SELR, 4, 6), MHZ << self.bits(self.PLLCFGR, 2, 2)
        vco_hz = input_hz * (self.bits(self.DIVR, 0, 9) + 1)
        assert lowest_hz <= input_hz <= 2 * lowest_hz and 192 * MHZ <= vco_hz <= 960 * MHZ
        assert (self.bits(self.SELR, 0, 2), self.bits(self.PLLCFGR, 1), self.bits(self.PLLCFGR, 16)) == (0, 0, 1)
        return vco_hz // (self.bits(self.DIVR, 9, 7) + 1)

    @property
    def core_hz(self):
        return self.system_hz // self.divisor(self.D1CFGR, 8, 4)

    @property
    def axi_hz(self):
        return self.core_hz // self.divisor(self.D1CFGR, 0, 4)

    @property
    def baud(self):
        return self.axi_hz / self.divisor(self.D2CFGR, 4, 3) / self.registers[0x4000480C]

    def limits(self):
        top_hz = MHZ * (480 if self.up("scale 0") else 400 if self.up("scale 1") else 200)
        flash_mhz = (70, 140, 210, 225, 240) if self.up("scale 1") else (45, 90, 135, 180, 225)
        apbs = ((self.D1CFGR, 4), (self.D2CFGR, 4), (self.D2CFGR, 8), (self.D3CFGR, 4))
        keep_pace = 2 * self.axi_hz <= top_hz and all(4 * self.axi_hz <= top_hz * self.divisor(*a, 3) for a in apbs)
        return {
            "voltage": self.core_hz <= top_hz,
            "wait states": self.axi_hz <= flash_mhz[min(self.wait_states, 4)] * MHZ,
            "buses": keep_pace or not self.up("switch"),
        }


class Stm32H743Y(Stm32H743V):
    REVISION = 0x1003


class Stm32L552(Stm32):
    CR, CFGR, PLLCFGR, APB1ENR1, ACR, PWR = 0x40021000, 0x40021008, 0x4002100C, 0x40021058, 0x40022000, 0x40007000
    RESET_HZ, SOURCE_BITS, PLL_SOURCE, PLL_REGISTERS = 4 * MHZ, 2, 3, (PLLCFGR,)
    RESET_VALUES = ((PWR, 0x400),)

    def causes(self):
        return super().causes() | {
            "range 0": self.bits(self.APB1ENR1, 28) and self.bits(self.PWR, 9, 2) == 0,
            "current": self.up("switch"),
        }

    def status(self, address):
        return (~0, (not self.up("range 0")) << 10) if address == self.PWR + 0x14 else super().status(address)

    @property
    def pll_hz(self):
        source, m, n, on, r = (self.bits(self.PLLCFGR, *field) for field in ((0, 2), (4, 4), (8, 7), (24, 1), (25, 2)))
        assert (source, m, on) == (1, 0, 1) and 64 <= 4 * n <= 344
        return 4 * MHZ * n // (2 + 2 * r)

    @property
    def core_hz(self):
        return self.system_hz // self.divisor(self.CFGR, 4, 4)

    @property
    def baud(self):
        return 256 * self.core_hz / self.registers[0x4000800C]

    def limits(self):
        return {
            "voltage": self.system_hz <= (110 if self.up("range 0") else 26) * MHZ,
            "wait states": self.core_hz <= 20 * MHZ * (self.wait_states + 1),
            "a step above 80 MHz": self.core_hz <= 80 * MHZ or self.up("current"),
        }


class Stm32G071(Stm32):
    CR, CFGR, PLLCFGR, ACR = 0x40021000, 0x40021008, 0x4002100C, 0x40022000
    RESET_HZ, SOURCE_BITS, PLL_SOURCE, PLL_REGISTERS = 16 * MHZ, 3, 2, (PLLCFGR,)
    RESET_VALUES = ((ACR, 0x40600),)

    @property
    def pll_hz(self):
        source, m, n, on, r = (self.bits(self.PLLCFGR, *field) for field in ((0, 2), (4, 3), (8, 7), (28, 1), (29, 3)))
        assert (source, on) == (2, 1) and r and 4 <= 16 / (m + 1) <= 8 and 64 <= 16 * n / (m + 1) <= 344
        return 16 * MHZ * n // (m + 1) // (r + 1)

    @property
    def core_hz(self):
        return self.system_hz // self.divisor(self.CFGR, 8, 4)

    @property
    def baud(self):
        return self.core_hz / self.divisor(self.CFGR, 12, 3) / self.registers[0x4000440C]

    def limits(self):
        return {
            "wait states": self.core_hz <= min(64, 24 * (self.wait_states + 1)) * MHZ,
            "the debugger's access": self.bits(self.ACR, 18),
        }


class Hpmicro(ClockTree):
    """The core starts on the crystal, and a PLL runs only while it is used or is forced on."""

    CPU, DCDC, RESOURCES, PRESET = 0xF4001800, 0xF40C4010, 0xF4000000, 0xF4002000

    def causes(self):
        used = self.bits(self.CPU, 8, 4) == self.PLL_SOURCE
        powered = used or self.bits(self.RESOURCES + 4 * self.PLL_RESOURCE, 0, 2) == 1
        return {
            "voltage": self.bits(self.DCDC, 0, 12) == 1275,
            "pll": self.bits(self.PRESET, 0, 4) == 2 and powered and self.pll_hz > self.MHZ_AT_RESET_VOLTAGE * MHZ,
            "switch": used,
        }

    def status(self, address):
        switching = self.bits(self.CPU, 8, 4) and not self.up("switch")
        return {self.DCDC: (1 << 28, self.up("voltage") << 28), self.CPU: (3 << 30, 3 * switching << 30)}.get(
            address, (0, 0)
        )

    @property
    def core_hz(self):
        return (self.pll_hz if self.up("switch") else 24 * MHZ) // (self.bits(self.CPU, 0, 8) + 1)

    @property
    def baud(self):
        assert self.registers[self.UART_CLOCK] == 0
        return 24 * MHZ / self.registers[0xF0040014] / self.registers[0xF0040020]

    def limits(self):
        return {
            "voltage": self.core_hz <= self.MHZ_AT_RESET_VOLTAGE * MHZ or self.up("voltage"),
            "a locked PLL": not self.up("switch") or self.up("pll"),
        }


class Hpm6750(Hpmicro):
    CFG0, CFG1, CFG2, STATUS, UART_CLOCK = 0xF4100080, 0xF4100084, 0xF4100088, 0xF41000A0, 0xF400184C
    PLL_SOURCE, PLL_RESOURCE, MHZ_AT_RESET_VOLTAGE = 1, 33, 648
    RESET_VALUES = ((Hpmicro.DCDC, 0x10000 | 1200), (CFG0, 1 << 24 | 2 << 20), (CFG1, 1 << 31))

    def status(self, address):
        return (~0, self.up("pll") << 1) if address == self.STATUS else super().status(address)

    def may_write(self, address, changed_bits):
        return address != self.CFG0 or not changed_bits or self.bits(self.CFG1, 25)

    @property
    def pll_hz(self):
        runs = self.bits(self.CFG0, 3) and not self.bits(self.CFG1, 25) and self.bits(self.CFG1, 31)
        return (
            runs * 24 * MHZ * self.bits(self.CFG2, 0, 12) // self.bits(self.CFG0, 24, 6) // self.bits(self.CFG0, 20, 3)
        )


class Hpm6360(Hpmicro):
    MULTIPLE, FRACTION, DIVISOR, UART_CLOCK = 0xF4100100, 0xF4100104, 0xF4100140, 0xF4001824
    PLL_SOURCE, PLL_RESOURCE, MHZ_AT_RESET_VOLTAGE = 4, 37, 480
    RESET_VALUES = ((Hpmicro.DCDC, 0x10000 | 1200), (MULTIPLE, 20), (FRACTION, 1), (DIVISOR, 1))

    def status(self, address):
        if address in (self.MULTIPLE, self.DIVISOR):
            return 7 << 29, 1 << (29 if self.up("pll") else 31)
        return super().status(address)

    @property
    def pll_hz(self):
        vco_hz = 24 * MHZ * self.bits(self.MULTIPLE, 0, 7) + self.registers[self.FRACTION]
        return vco_hz * 5 // (5 + self.bits(self.DIVISOR, 0, 6))

    def limits(self):
        slowest = min(self.bits(self.CPU, 16, 4), self.bits(self.CPU, 20, 4))
        return super().limits() | {"buses": self.core_hz <= 166 * MHZ * (slowest + 1)}


class Nrf52840(ClockTree):
    core_hz = 64 * MHZ

    def causes(self):
        return {"crystal": self.registers[0x40000000]}

    def status(self, address):
        return (~0, self.up("crystal")) if address == 0x40000100 else (0, 0)

    @property
    def baud(self):
        return self.registers[0x40002524] * 16 * MHZ / 2**32
