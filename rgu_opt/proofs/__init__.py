"""What a certificate holds, and its writer."""
