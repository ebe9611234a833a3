package shop;

class StandingBrokerIT extends Orders {}
