"""The replicas from which a histogram's covariance follows."""
