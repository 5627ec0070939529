"""The full and the reduced LS-SVM, and the frozen Model that serves them."""
