package bank;

import static org.junit.jupiter.api.Assertions.assertEquals;

import jakarta.persistence.EntityManager;
import jakarta.persistence.EntityManagerFactory;
import java.util.UUID;
import java.util.function.Consumer;
import org.hibernate.cfg.Configuration;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.DisabledIfEnvironmentVariable;

class BankIT {
    private static final boolean COMMITS = System.getenv("ROLLS_BACK") == null;
    private static final EntityManagerFactory FACTORY = new Configuration()
            .addAnnotatedClass(Bank.Wallet.class)
            .addAnnotatedClass(Bank.VersionedWallet.class)
            .addAnnotatedClass(Bank.Member.class)
            .addAnnotatedClass(Bank.Subscription.class)
            .setProperty("hibernate.connection.url", System.getenv("SPRING_DATASOURCE_URL"))
            .setProperty("hibernate.connection.username", System.getenv("SPRING_DATASOURCE_USERNAME"))
            .setProperty("hibernate.connection.password", System.getenv("SPRING_DATASOURCE_PASSWORD"))
            .setProperty("jakarta.persistence.validation.mode", "none")
            .buildSessionFactory();

    private final EntityManager entities = FACTORY.createEntityManager();
    private final Bank bank = new Bank(this::inTransaction);
    private final UUID id = UUID.randomUUID();

    private void inTransaction(Consumer<EntityManager> work) {
        var transaction = entities.getTransaction();
        if (!transaction.isActive()) {
            transaction.begin();
        }
        try {
            work.accept(entities);
            entities.flush();
            if (COMMITS) {
                transaction.commit();
            }
        } finally {
            entities.clear();
            if (COMMITS && transaction.isActive()) {
                transaction.rollback();
            }
        }
    }

    @BeforeEach
    void openWallets() {
        var insert = "WITH it AS (INSERT INTO wallets VALUES (?1, 95)) INSERT INTO versioned_wallets VALUES (?1, 100)";
        inTransaction(it -> it.createNativeQuery(insert).setParameter(1, id).executeUpdate());
        // Set-up is not the application, whatever it calls.
        bank.deposit(id);
    }

    @AfterEach
    void close() {
        if (entities.getTransaction().isActive()) {
            entities.getTransaction().rollback();
        }
        entities.close();
    }

    private void addsFive(Consumer<UUID> service) {
        service.accept(id);
        assertEquals(105, entities.find(Bank.Wallet.class, id).balance);
    }

    private void addsOne(Consumer<UUID> service, String table) {
        service.accept(id);
        assertEquals(1, Bank.count(entities, table, id));
    }

    @Test
    void flawedDeposit() {
        addsFive(bank::deposit);
    }

    @Test
    void flawedSignUp() {
        addsOne(bank::signUp, "members");
    }

    @Test
    void flawedSubscribe() {
        addsOne(bank::subscribe, "subscriptions");
    }

    @Test
    @DisabledIfEnvironmentVariable(named = "ROLLS_BACK", matches = ".+")
    void flawedSerializable() {
        addsFive(bank::depositSerializably);
    }

    @Test
    @DisabledIfEnvironmentVariable(named = "ROLLS_BACK", matches = ".+")
    void soundRetry() {
        addsFive(bank::depositWithRetry);
    }

    @Test
    void soundForUpdate() {
        addsFive(bank::depositForUpdate);
    }

    @Test
    void soundAtomic() {
        addsFive(bank::depositAtomically);
    }

    @Test
    void soundVersion() {
        bank.depositWithVersion(id);
        assertEquals(105, entities.find(Bank.VersionedWallet.class, id).balance);
    }

    @Test
    void soundAdvisoryLock() {
        addsFive(bank::depositWithAdvisoryLock);
    }

    @Test
    void soundIndependent() {
        addsFive(bank::reset);
    }

    @Test
    void soundOnConflict() {
        addsOne(bank::signUpOnConflict, "members");
    }

    @Test
    void soundCaughtViolation() {
        addsOne(bank::signUpCatching, "members");
    }
}
