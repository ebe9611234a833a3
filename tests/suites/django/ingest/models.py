from django.db import models


class Batch(models.Model):
    name = models.CharField(max_length=40)


class Line(models.Model):
    batch = models.ForeignKey(Batch, on_delete=models.CASCADE)
    sku = models.CharField(max_length=20)
