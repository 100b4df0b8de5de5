from .joint_q import JointQ
from .seats import JointStep, Seat
from .table import JointTable

__all__ = ["JointQ", "JointStep", "JointTable", "Seat"]
