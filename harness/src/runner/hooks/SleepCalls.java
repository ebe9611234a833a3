package cotenant;

import java.io.ByteArrayOutputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.lang.instrument.ClassFileTransformer;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.security.ProtectionDomain;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;

/**
 * Points the project's calls of Thread.sleep and TimeUnit.sleep at {@link Sleeps}. A new call is as long as the old one and
 * takes the same operands, so nothing else in the class changes. The JVM ignores a transformer that throws.
 */
final class SleepCalls implements ClassFileTransformer {
    /** The calls to replace, and the descriptor of each one's replacement. */
    private static final String[][] CALLS = {
        {"java/lang/Thread.sleep(J)V", "(J)V"},
        {"java/lang/Thread.sleep(Ljava/time/Duration;)V", "(Ljava/time/Duration;)V"},
        {"java/util/concurrent/TimeUnit.sleep(J)V", "(Ljava/util/concurrent/TimeUnit;J)V"},
    };
    private static final int UTF8 = 1, LONG = 5, DOUBLE = 6, CLASS = 7, METHOD = 10, NAME_AND_TYPE = 12;
    /** By tag, the size of a constant after its tag. */
    private static final int[] CONSTANT_SIZES = {0, 2, 0, 4, 4, 8, 8, 2, 2, 4, 4, 4, 4, 0, 0, 3, 2, 4, 4, 2, 2};
    private static final int IINC = 132, TABLESWITCH = 170, LOOKUPSWITCH = 171, WIDE = 196;
    private static final int INVOKEVIRTUAL = 182, INVOKESTATIC = 184;
    /** By opcode, sixteen on a line, the length of an instruction. It is 0 where that varies. */
    private static final String LENGTHS = "1111111111111111" + "2323322222111111" + "1111111111111111" + "1111112222211111"
            + "1111111111111111" + "1111111111111111" + "1111111111111111" + "1111111111111111"
            + "1111311111111111" + "1111111113333333" + "3333333332001111" + "1133333335532311" + "3311043355";

    @Override
    public byte[] transform(ClassLoader loader, String name, Class<?> redefined, ProtectionDomain domain, byte[] file) {
        try {
            boolean isInDirectory = domain != null && domain.getCodeSource() != null
                    && String.valueOf(domain.getCodeSource().getLocation()).matches("file:.*/");
            if (!isInDirectory || name == null || Class.forName(Sleeps.class.getName(), false, loader) != Sleeps.class) {
                return null;
            }
            Sleeps.PROJECT.add(name.replace('/', '.'));
            return redirect(ByteBuffer.wrap(file.clone()));
        } catch (IOException | ClassNotFoundException unreachable) {
            return null;
        }
    }

    private static byte[] redirect(ByteBuffer file) throws IOException {
        int[] constants = new int[file.getChar(8)];
        int end = 10;
        for (int index = 1; index < constants.length; index++) {
            int tag = file.get(constants[index] = end);
            end += 1 + CONSTANT_SIZES[tag] + (tag == UTF8 ? file.getChar(end + 1) : 0);
            index += tag == LONG || tag == DOUBLE ? 1 : 0;
        }
        ByteArrayOutputStream added = new ByteArrayOutputStream();
        Map<Integer, Integer> replacements = new HashMap<>();
        int count = constants.length;
        for (int index = 1; index < constants.length; index++) {
            for (String[] call : CALLS) {
                if (file.get(constants[index]) == METHOD && call[0].equals(method(file, constants, index))) {
                    count = addMethod(new DataOutputStream(added), count, call[1]);
                    replacements.put(index, count - 1);
                }
            }
        }
        if (replacements.isEmpty() || count > Character.MAX_VALUE) {
            return null;
        }
        redirectMembers(file, end, constants, replacements);
        byte[] bytes = file.putChar(8, (char) count).array();
        ByteBuffer result = ByteBuffer.allocate(bytes.length + added.size());
        return result.put(bytes, 0, end).put(added.toByteArray()).put(bytes, end, bytes.length - end).array();
    }

    private static String text(ByteBuffer file, int[] constants, int reference) {
        int at = constants[file.getChar(reference)];
        return new String(Arrays.copyOfRange(file.array(), at + 3, at + 3 + file.getChar(at + 1)), StandardCharsets.UTF_8);
    }

    private static String method(ByteBuffer file, int[] constants, int index) {
        int owner = constants[file.getChar(constants[index] + 1)];
        int nameAndType = constants[file.getChar(constants[index] + 3)];
        return text(file, constants, owner + 1) + "." + text(file, constants, nameAndType + 1) + text(file, constants, nameAndType + 3);
    }

    /** Writes six constants from index `first`, of which the last is the method. Returns the next free index. */
    private static int addMethod(DataOutputStream pool, int first, String descriptor) throws IOException {
        for (String text : new String[] {"cotenant/Sleeps", "sleep", descriptor}) {
            pool.writeByte(UTF8);
            pool.writeUTF(text);
        }
        for (int[] constant : new int[][] {{CLASS, first}, {NAME_AND_TYPE, first + 1, first + 2}, {METHOD, first + 3, first + 4}}) {
            pool.writeByte(constant[0]);
            for (int part = 1; part < constant.length; part++) {
                pool.writeShort(constant[part]);
            }
        }
        return first + 6;
    }

    /** Goes through the fields and then the methods, which have the same layout. */
    private static void redirectMembers(ByteBuffer file, int endOfPool, int[] constants, Map<Integer, Integer> replacements) {
        int at = endOfPool + 8 + 2 * file.getChar(endOfPool + 6);
        for (int list = 0; list < 2; list++) {
            int members = file.getChar(at);
            for (at += 2; members > 0; members--) {
                int attributes = file.getChar(at + 6);
                for (at += 8; attributes > 0; attributes--, at += 6 + file.getInt(at + 2)) {
                    if (text(file, constants, at).equals("Code")) {
                        redirectCode(file, at + 14, file.getInt(at + 10), replacements);
                    }
                }
            }
        }
    }

    private static void redirectCode(ByteBuffer file, int start, int length, Map<Integer, Integer> replacements) {
        for (int at = start; at < start + length; ) {
            int opcode = file.get(at) & 0xff;
            boolean isCall = opcode == INVOKEVIRTUAL || opcode == INVOKESTATIC;
            Integer replacement = isCall ? replacements.get((int) file.getChar(at + 1)) : null;
            if (replacement != null) {
                file.put(at, (byte) INVOKESTATIC).putChar(at + 1, (char) (int) replacement);
            }
            int aligned = start + ((at - start + 4) & ~3);
            if (opcode == TABLESWITCH) {
                at = aligned + 12 + 4 * (file.getInt(aligned + 8) - file.getInt(aligned + 4) + 1);
            } else if (opcode == LOOKUPSWITCH) {
                at = aligned + 8 + 8 * file.getInt(aligned + 4);
            } else if (opcode == WIDE) {
                at += (file.get(at + 1) & 0xff) == IINC ? 6 : 4;
            } else {
                at += LENGTHS.charAt(opcode) - '0';
            }
        }
    }
}
