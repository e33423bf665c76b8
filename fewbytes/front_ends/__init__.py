"""What turns a raw sample into the bytes that W takes: scaling, and then any front ends."""

from fewbytes.front_ends.interface import FrontEnd
from fewbytes.front_ends.spectrum import Spectrum

# In the order in which they run. A preparation has each at most once.
FRONT_ENDS: list[type[FrontEnd]] = [Spectrum]
