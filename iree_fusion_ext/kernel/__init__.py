"""What a kernel computes, as data with a printer and a verifier. It knows no device."""
