"""What programs call, composed from ops. Old spellings live here and nowhere below."""
