"""What running beside HAMi's own scheduler and device plugins needs."""
