"""What will break a policy, from a recording alone."""
