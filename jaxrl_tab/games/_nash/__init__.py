"""The searches behind the Nash solvers, and the derivative of what they find."""
