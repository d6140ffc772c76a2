"""Application code for the shipped case studies. Importing this registers its handlers."""

from sim.services import booking as booking
from sim.services import bookmarks as bookmarks
from sim.services import bulk_load as bulk_load
from sim.services import conditional_get as conditional_get
from sim.services import counter as counter
from sim.services import inventory as inventory
from sim.services import realtime as realtime
from sim.services import shortener as shortener
