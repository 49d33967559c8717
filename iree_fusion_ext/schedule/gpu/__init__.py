"""Schedules for GPUs: how workgroups and their threads share a kernel."""
