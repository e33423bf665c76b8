"""What turns a raw sample into the bytes that W takes: scaling, and then any front ends."""

from fewbytes.front_ends.fixed_filters import FixedFilters
from fewbytes.front_ends.interface import FrontEnd
from fewbytes.front_ends.learned_filters import LearnedFilters
from fewbytes.front_ends.relative import Relative
from fewbytes.front_ends.spectrum import Spectrum

# In the order in which they run. A preparation has each at most once.
FRONT_ENDS: list[type[FrontEnd]] = [Spectrum, Relative, FixedFilters, LearnedFilters]
