"""Application code for the shipped case studies. Importing this registers its handlers."""

from sim.case_studies import booking as booking
from sim.case_studies import bookmarks as bookmarks
from sim.case_studies import bulk_load as bulk_load
from sim.case_studies import conditional_get as conditional_get
from sim.case_studies import counter as counter
from sim.case_studies import inventory as inventory
from sim.case_studies import realtime as realtime
from sim.case_studies import shortener as shortener
