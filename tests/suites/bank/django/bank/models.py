import uuid

from django.db import models


class Wallet(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    balance = models.IntegerField()
    version = models.IntegerField(default=0)
    labels = models.JSONField(default=dict)


class Member(models.Model):
    email = models.TextField(unique=True)


class Subscription(models.Model):
    email = models.TextField()
