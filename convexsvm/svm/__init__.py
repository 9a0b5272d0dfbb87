"""SVM formulations, and what is specific to solving and verifying them."""
